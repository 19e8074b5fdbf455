"""DynamoRIO's offline traces, one binary file per thread."""
