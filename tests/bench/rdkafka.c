// A librdkafka producer that sets nothing but the broker's address.
//
//   rdkafka ADDRESS TOPIC RECORDS VALUES RATE
//
// The values are the lines of the file VALUES, which are equally long. A rate of 0 is no limit. A
// record's latency runs from when it was due, and the first fifth of the records are not counted.
// It prints one JSON object.

#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_FILE_BYTES = 2 << 20, PATIENCE_MS = 60000, RECORDS_PER_POLL = 64 };

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static void check(rd_kafka_resp_err_t error) {
    if (error) fail(rd_kafka_err2str(error));
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// A timed record points to its due time, which becomes its latency here.
static void delivered(rd_kafka_t *producer, const rd_kafka_message_t *message, void *unused) {
    (void)producer, (void)unused;
    check(message->err);
    double *time = message->_private;
    if (time) *time = now() - *time;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static rd_kafka_t *connect_to(const char *address) {
    char why[512];
    rd_kafka_conf_t *settings = rd_kafka_conf_new();
    if (rd_kafka_conf_set(settings, "bootstrap.servers", address, why, sizeof why)) fail(why);
    rd_kafka_conf_set_dr_msg_cb(settings, delivered);
    rd_kafka_t *producer = rd_kafka_new(RD_KAFKA_PRODUCER, settings, why, sizeof why);
    if (!producer) fail(why);
    return producer;
}

int main(int argc, char **argv) {
    if (argc != 6) fail("usage: rdkafka ADDRESS TOPIC RECORDS VALUES RATE");
    static char values[MAX_FILE_BYTES + 1];
    FILE *file = fopen(argv[4], "r");
    if (!file) fail("the file of values cannot be opened");
    size_t bytes = fread(values, 1, MAX_FILE_BYTES, file), size = strcspn(values, "\n");
    size_t lines = bytes / (size + 1), records = strtoull(argv[3], NULL, 10);
    double rate = atof(argv[5]), *times = rate > 0 ? calloc(records, sizeof *times) : NULL;
    if (!lines || !records) fail("there is nothing to send");

    rd_kafka_t *producer = connect_to(argv[1]);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(producer, argv[2], NULL);
    const struct rd_kafka_metadata *metadata;
    check(rd_kafka_metadata(producer, 0, topic, &metadata, PATIENCE_MS));

    double began = now();
    for (size_t sent = 0; sent < records; sent++) {
        double *time = times ? &times[sent] : NULL;
        if (time) *time = began + sent / rate;
        while (time && now() < *time) rd_kafka_poll(producer, 1);
        char *value = values + sent % lines * (size + 1);
        while (rd_kafka_produce(topic, RD_KAFKA_PARTITION_UA, 0, value, size, NULL, 0, time)) {
            if (rd_kafka_last_error() != RD_KAFKA_RESP_ERR__QUEUE_FULL) check(rd_kafka_last_error());
            rd_kafka_poll(producer, 10);
        }
        if (sent % RECORDS_PER_POLL == 0) rd_kafka_poll(producer, 0);
    }
    check(rd_kafka_flush(producer, PATIENCE_MS));
    double seconds = now() - began, p99 = 0;

    if (times) {
        size_t skipped = records / 5, counted = records - skipped;
        qsort(times + skipped, counted, sizeof *times, ascending);
        p99 = times[skipped + counted * 99 / 100];
    }
    printf("{\"seconds\":%f,\"p99_ms\":%f}\n", seconds, p99 * 1e3);
}
