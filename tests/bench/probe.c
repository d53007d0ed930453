// What the machine can do with no broker in the way: a client thread and a server thread, a
// loopback connection, and a file.
//
//   probe write|write-sync FILE BYTES       socket to file; write-sync ends with an fsync
//   probe read FILE BYTES                   pread of a cached file to socket
//   probe ack|ack-sync FILE COUNT RATE      100-byte appends at a fixed rate, each acknowledged;
//                                           ack-sync does an fdatasync before each
//
// It prints one JSON object. Linux only.

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// A chunk is large enough that system calls cost little, and small enough to stay in the cache.
enum { CHUNK = 512 << 10, RECORD = 100 };

// One end of the connection.
struct end {
    void (*work)(struct end *);
    int socket;
    double cpu_seconds;
    char buffer[CHUNK];
};

static struct end server, client;
static int file;
static bool durable;
static size_t amount;
static double rate, *latencies;

static long check(long result, const char *what) {
    if (result < 0) {
        perror(what);
        exit(1);
    }
    return result;
}

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static size_t chunk_of(size_t left) { return left < CHUNK ? left : CHUNK; }

static void put(int fd, const char *bytes, size_t len) {
    for (size_t done = 0; done < len;) done += check(write(fd, bytes + done, len - done), "write");
}

// Receives at least one byte and at most `len`, or with MSG_WAITALL exactly `len`.
static size_t get(struct end *end, size_t len, int flags) {
    size_t got = check(recv(end->socket, end->buffer, len, flags), "recv");
    check(got ? 0 : -1, "the connection ended early");
    return got;
}

static void pour(struct end *end, int fd) {
    for (size_t left = amount; left; left -= chunk_of(left)) put(fd, end->buffer, chunk_of(left));
}

static void send_all(struct end *end) { pour(end, end->socket); }

static void store_all(struct end *end) {
    for (size_t left = amount, got; left; left -= got) {
        got = get(end, chunk_of(left), MSG_WAITALL);
        put(file, end->buffer, got);
    }
    if (durable) check(fsync(file), "fsync");
}

static void serve_all(struct end *end) {
    for (size_t done = 0, got; done < amount; done += got) {
        got = check(pread(file, end->buffer, chunk_of(amount - done), done), "pread");
        check(got ? 0 : -1, "the file ended early");
        put(end->socket, end->buffer, got);
    }
}

static void receive_all(struct end *end) {
    for (size_t left = amount; left;) left -= get(end, chunk_of(left), 0);
}

static void acknowledge_each(struct end *end) {
    for (size_t i = 0; i < amount; i++) {
        put(file, end->buffer, get(end, RECORD, MSG_WAITALL));
        if (durable) check(fdatasync(file), "fdatasync");
        put(end->socket, end->buffer, 1);
    }
}

// Pauses between appends, so that each pays for waking the server, as it would with a broker.
static void time_each(struct end *end) {
    for (size_t i = 0; i < amount; i++) {
        usleep(1e6 / rate);
        double sent = now(CLOCK_MONOTONIC);
        put(end->socket, end->buffer, RECORD);
        get(end, 1, 0);
        latencies[i] = now(CLOCK_MONOTONIC) - sent;
    }
}

static void *run(void *argument) {
    struct end *end = argument;
    double start = now(CLOCK_THREAD_CPUTIME_ID);
    end->work(end);
    end->cpu_seconds = now(CLOCK_THREAD_CPUTIME_ID) - start;
    return NULL;
}

static void connect_ends(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    socklen_t len = sizeof address;
    int listener = check(socket(AF_INET, SOCK_STREAM, 0), "socket"), on = 1;
    check(bind(listener, any, len), "bind");
    check(listen(listener, 1), "listen");
    check(getsockname(listener, any, &len), "getsockname");
    client.socket = check(socket(AF_INET, SOCK_STREAM, 0), "socket");
    check(connect(client.socket, any, len), "connect");
    server.socket = check(accept(listener, NULL, NULL), "accept");
    check(setsockopt(client.socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
    check(setsockopt(server.socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static int usage(void) {
    fputs("usage: probe write|write-sync|read FILE BYTES, or ack|ack-sync FILE COUNT RATE\n", stderr);
    return 2;
}

int main(int argc, char **argv) {
    if (argc < 4 || !(amount = strtoull(argv[3], NULL, 10))) return usage();
    const char *mode = argv[1];
    durable = strstr(mode, "-sync");
    file = check(open(argv[2], O_RDWR | O_CREAT | O_EXCL, 0600), argv[2]);
    for (size_t i = 0; i < CHUNK; i++) client.buffer[i] = server.buffer[i] = rand();

    if (!strcmp(mode, "write") || !strcmp(mode, "write-sync")) {
        server.work = store_all, client.work = send_all;
    } else if (!strcmp(mode, "read")) {
        pour(&server, file);
        check(fsync(file), "fsync");
        server.work = serve_all, client.work = receive_all;
    } else if (!strncmp(mode, "ack", 3) && argc == 5 && (rate = atof(argv[4])) > 0) {
        check((latencies = calloc(amount, sizeof *latencies)) ? 0 : -1, "calloc");
        server.work = acknowledge_each, client.work = time_each;
    } else {
        return usage();
    }

    connect_ends();
    pthread_t thread;
    double start = now(CLOCK_MONOTONIC);
    check(pthread_create(&thread, NULL, run, &server) ? -1 : 0, "pthread_create");
    run(&client);
    pthread_join(thread, NULL);
    printf("{\"seconds\":%.9f,\"server_cpu\":%f,\"client_cpu\":%f", now(CLOCK_MONOTONIC) - start,
           server.cpu_seconds, client.cpu_seconds);
    if (latencies) {
        qsort(latencies, amount, sizeof *latencies, ascending);
        printf(",\"p50_us\":%f", latencies[amount / 2] * 1e6);
    }
    puts("}");
}
