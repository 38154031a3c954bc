STEP_TYPES = {
    "read_database": "pipelines.steps.databases.read_database:ReadDatabase",
    "write_database": "pipelines.steps.databases.write_database:WriteDatabase",
    "sql_script": "pipelines.steps.databases.sql_script:SqlScript",
    "ingest_tables": "pipelines.steps.databases.ingest_tables:IngestTables",
}
