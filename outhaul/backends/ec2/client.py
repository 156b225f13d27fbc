"""boto3, with its errors in our terms."""

import threading
from collections.abc import Iterator
from typing import Any

from pydantic import SecretStr

from outhaul.backends.base import SiteError
from outhaul.backends.vm.provider import Busy, CloudRefused, Full, Throttled
from outhaul.errors import BadInput, require
from outhaul.spec.targets import Ec2Target

FULL = {
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "InsufficientHostCapacity",
    "InsufficientInstanceCapacity",
    "InstanceLimitExceeded",
    "MaxSpotInstanceCountExceeded",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "VcpuLimitExceeded",
    "VolumeLimitExceeded",
}
NOT_YET = {"DependencyViolation", "IncorrectInstanceState", "RequestLimitExceeded", "Throttling"}


class Client:
    def __init__(self, target: Ec2Target) -> None:
        self._target = target
        self._boto3 = require("boto3", "ec2")
        self._errors = require("botocore.exceptions", "ec2")
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()

    @property
    def region(self) -> str:
        return str(self._client("ec2").meta.region_name)

    def call(self, operation: str, *, service: str = "ec2", **parameters: object) -> Any:
        try:
            return getattr(self._client(service), operation)(**parameters)
        except self._errors.ClientError as error:
            raise _translate(error) from error
        except (self._errors.ConnectionError, self._errors.HTTPClientError) as error:
            raise Busy(f"cannot reach EC2: {error}") from error
        except self._errors.BotoCoreError as error:
            raise CloudRefused(f"cannot call EC2: {error}") from error

    def pages(
        self, operation: str, key: str, filters: dict[str, list[str]], **parameters: Any
    ) -> Iterator[Any]:
        """Every item of a listing."""
        parameters["Filters"] = [{"Name": name, "Values": values} for name, values in filters.items()]
        while True:
            page = self.call(operation, **parameters)
            yield from page[key]
            if not page.get("NextToken"):
                return
            parameters["NextToken"] = page["NextToken"]

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()

    def _client(self, service: str) -> Any:
        with self._lock:
            if not self._clients:
                self._clients = self._connect()
            return self._clients[service]

    def _connect(self) -> dict[str, Any]:
        target = self._target
        # boto3 would repeat a launch that found no capacity, which comes as HTTP 500.
        config = require("botocore.config", "ec2").Config(
            retries={"total_max_attempts": 1}, connect_timeout=20, read_timeout=60
        )
        try:
            session = self._boto3.Session(
                aws_access_key_id=_reveal(target.access_key_id),
                aws_secret_access_key=_reveal(target.secret_access_key),
                aws_session_token=_reveal(target.session_token),
                region_name=target.region,
                profile_name=target.profile,
            )
            return {
                name: session.client(name, endpoint_url=target.endpoint_url, config=config)
                for name in ("ec2", "sts")
            }
        except self._errors.NoRegionError:
            raise BadInput(
                "no AWS region is set", place="target", remedy="Add `region`, or set AWS_DEFAULT_REGION."
            ) from None
        except (self._errors.BotoCoreError, ValueError) as error:
            raise BadInput(
                str(error), place="target", remedy="Check its profile, region and endpoint."
            ) from None


def code_of(error: SiteError) -> str:
    """EC2's own name for an error, if it came from there."""
    return str(getattr(error.__cause__, "response", {}).get("Error", {}).get("Code", ""))


def _translate(error: Any) -> SiteError:
    code = error.response["Error"].get("Code", "")
    status = error.response["ResponseMetadata"].get("HTTPStatusCode", 500)
    text = f"EC2 refused {error.operation_name}: {code}: {error.response['Error'].get('Message')}".rstrip(".")
    if code in FULL:
        return Full(text)
    if code in NOT_YET or status == 429:
        return Throttled(text)
    return Busy(text) if status >= 500 else CloudRefused(text)


def _reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
