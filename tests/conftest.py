import os

# Before any SDK is imported: tests reach loopback only.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
)

pytest_plugins = [
    "tests.engine.study",
    "tests.no_skips",
    "tests.project",
    "tests.testbed.azure_fixtures",
    "tests.testbed.disks",
    "tests.testbed.machine_fixtures",
    "tests.testbed.prefect_fixtures",
    "tests.testbed.s3_fixtures",
]
