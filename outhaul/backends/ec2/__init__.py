"""EC2 instances."""

from outhaul.backends.base import Context
from outhaul.backends.ec2.provider import Ec2Provider
from outhaul.backends.vm import SPOT, VmBackend
from outhaul.spec.targets import Ec2Target
from outhaul.values import Offer


class Ec2Backend(VmBackend):
    def __init__(self, target: Ec2Target, context: Context) -> None:
        super().__init__(
            target, context, Ec2Provider(target, context.target), spot_metadata=target.metadata_url
        )
        self._ec2 = target

    def offers(self, on_demand: Offer) -> list[Offer]:
        if not self._ec2.spot:
            return [on_demand]
        spot = on_demand._replace(name=SPOT)
        if not self._ec2.on_demand_fallback:
            return [spot]
        price = self._ec2.on_demand_price_per_hour
        return [
            spot,
            on_demand._replace(fallback=True, least=0, price=spot.price if price is None else price),
        ]
