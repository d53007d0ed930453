// Resets a group to the earliest offset with KafkaJS, and prints what it then reads, as JSON.
// Arguments: BROKER GROUP TOPIC COUNT

const { Kafka, logLevel } = require("kafkajs");

async function main(broker, groupId, topic, count) {
  const kafka = new Kafka({ brokers: [broker], logLevel: logLevel.NOTHING });
  const admin = kafka.admin();
  const fetchOffset = async (resolveOffsets) => {
    const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic], resolveOffsets });
    return partitions[0].offset;
  };
  await admin.connect();
  await admin.resetOffsets({ groupId, topic, earliest: true });
  const stored = await fetchOffset(false);
  const resolved = await fetchOffset(true);
  await admin.disconnect();

  // Without a bookmark it would begin at the end, and wait for ever.
  const values = [];
  if (Number(resolved) >= 0) {
    const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 100 });
    await consumer.connect();
    await consumer.subscribe({ topics: [topic] });
    await new Promise((resolve, reject) => {
      const eachMessage = async ({ message }) => {
        if (values.push(message.value.toString()) === Number(count)) resolve();
      };
      consumer.run({ eachMessage }).catch(reject);
    });
    await consumer.disconnect();
  }
  console.log(JSON.stringify({ stored, resolved, values }));
}

main(...process.argv.slice(2));
