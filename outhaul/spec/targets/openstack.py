"""OpenStack servers."""

from typing import Literal

from pydantic import Field, SecretStr, model_validator

from outhaul.spec.targets.vm import VmTarget


class OpenStackTarget(VmTarget):
    """Run jobs on OpenStack servers."""

    backend_class = "outhaul.backends.openstack:OpenStackBackend"

    kind: Literal["openstack"] = "openstack"
    flavor: str = Field(min_length=1, description="A flavor's name or id.")
    image: str = Field(
        min_length=1, description="The name or id of an image with cloud-init, bash and python3."
    )
    cloud: str | None = Field(None, description="An entry of clouds.yaml. By default, the OS_* variables.")
    region: str | None = Field(None, description="By default, the region of the cloud's entry.")
    network: str | None = Field(
        None, description="A network's name or id. By default, the project's only one."
    )
    subnet: str | None = Field(None, description="The name or id of the subnet that gives VMs their address.")
    floating_network: str | None = Field(
        None, description="The external network for floating IPs. By default, the one that a router leads to."
    )
    availability_zone: str | None = Field(None, description="By default, the cloud chooses.")
    config_drive: bool = Field(
        False, description="Pass user data on a drive, for a cloud with no metadata service."
    )
    gpus: int = Field(0, ge=0, description="How many GPUs the flavor has.")
    auth_url: str | None = Field(
        None, description="Keystone's URL, for an application credential given here."
    )
    application_credential_id: SecretStr | None = Field(None, description="Used in place of clouds.yaml.")
    application_credential_secret: SecretStr | None = Field(None, description="That credential's secret.")

    @model_validator(mode="after")
    def _complete(self) -> "OpenStackTarget":
        given = [self.auth_url, self.application_credential_id, self.application_credential_secret]
        if any(given) and (self.cloud or not all(given)):
            raise ValueError(
                "give either cloud, or all of auth_url, application_credential_id and "
                "application_credential_secret"
            )
        return self
