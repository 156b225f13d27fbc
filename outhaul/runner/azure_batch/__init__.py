"""The runner as an Azure Batch task."""
