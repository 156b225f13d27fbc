"""Azure Batch. A site is one Batch job, with its pool and a Blob container."""

from outhaul.errors import require

for _module in ("azure.batch", "azure.storage.blob", "azure.identity"):
    require(_module, "azure")

from outhaul.backends.azure_batch.backend import BatchBackend  # noqa: E402

__all__ = ["BatchBackend"]
