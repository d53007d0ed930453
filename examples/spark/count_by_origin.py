"""Counts flights by origin, and writes each running count to a topic, keyed by the origin.

Arguments: the broker's Kafka address, the topic of flights, the topic for the counts, and a folder
for the checkpoint. A run reads what has arrived since the last one, and ends.
"""

import sys

from pyspark.sql import SparkSession
from pyspark.sql.functions import col, get_json_object


def main(servers: str, flights_topic: str, counts_topic: str, checkpoint: str) -> None:
    spark = SparkSession.builder.appName("Count flights by origin").getOrCreate()
    flights = (
        spark.readStream.format("kafka")
        .option("kafka.bootstrap.servers", servers)
        .option("subscribe", flights_topic)
        .option("startingOffsets", "earliest")
        .option("maxOffsetsPerTrigger", 10_000)
        .load()
    )
    origin = get_json_object(col("value").cast("string"), "$.origin")
    counts = flights.groupBy(origin.alias("key")).count()
    query = (
        counts.select("key", col("count").cast("string").alias("value"))
        .writeStream.format("kafka")
        .outputMode("update")
        .option("kafka.bootstrap.servers", servers)
        .option("topic", counts_topic)
        .option("checkpointLocation", checkpoint)
        # Without this, the job follows the topic for ever.
        .trigger(availableNow=True)
        .start()
    )
    query.awaitTermination()
    spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
