"""EC2 instances."""

from typing import Literal

from pydantic import Field, SecretStr, model_validator

from outhaul.spec.targets.vm import VmTarget


class Ec2Target(VmTarget):
    """Run jobs on EC2 instances."""

    backend_class = "outhaul.backends.ec2:Ec2Backend"

    kind: Literal["ec2"] = "ec2"
    instance_type: str = Field(min_length=1, description="Such as c7i.4xlarge.")
    region: str | None = Field(None, description="By default, the region of the AWS profile or environment.")
    image: str | None = Field(
        None, description="An AMI with cloud-init, bash and python3. By default, the newest Ubuntu 24.04."
    )
    subnet: str | None = Field(None, description="A subnet's id. By default, any zone of the default VPC.")
    instance_profile: str | None = Field(None, description="The name or ARN of an IAM instance profile.")
    tags: dict[str, str] = Field({}, description="More tags for everything that Outhaul makes.")
    spot: bool = Field(False, description="Use one-time spot instances.")
    on_demand_fallback: bool = Field(False, description="Use on-demand instances while spot has no capacity.")
    on_demand_price_per_hour: float | None = Field(
        None, ge=0, description="What a fall-back instance costs for an hour. By default, price_per_hour."
    )
    profile: str | None = Field(None, description="A profile in the AWS config files.")
    access_key_id: SecretStr | None = Field(None, description="By default, boto3 finds the credentials.")
    secret_access_key: SecretStr | None = Field(None, description="The secret of access_key_id.")
    session_token: SecretStr | None = Field(None, description="The token of temporary credentials.")
    endpoint_url: str | None = Field(None, description="A service that stands in for both EC2 and STS.")
    metadata_url: str = Field(
        "http://169.254.169.254", description="Where a spot instance finds its own metadata service."
    )

    @model_validator(mode="after")
    def _complete(self) -> "Ec2Target":
        if self.on_demand_fallback and not self.spot:
            raise ValueError("on_demand_fallback is for spot instances; add `spot: true` or remove it")
        if self.on_demand_fallback and self.budget and self.on_demand_price_per_hour is None:
            raise ValueError("a budget with on_demand_fallback needs on_demand_price_per_hour; add it")
        if (self.access_key_id is None) != (self.secret_access_key is None):
            raise ValueError("access_key_id and secret_access_key go together; give both or neither")
        if taken := [name for name in self.tags if name.startswith(("outhaul:", "aws:"))]:
            raise ValueError(f"the tag {taken[0]} is reserved; choose another name")
        return self
