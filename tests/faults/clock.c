// Skews the system clock of the one process that preloads this. Linux's time namespaces cannot, since
// they shift only the monotonic clocks.
//
// CLOCK_SKEW_FILE names a file that holds the skew in seconds, as an int64_t. The file is mapped, so
// a change to it takes effect at once.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int (*real_clock_gettime)(clockid_t, struct timespec *);
static const volatile int64_t *skew_seconds;

__attribute__((constructor)) static void start(void) {
    if (real_clock_gettime) return;
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    const char *path = getenv("CLOCK_SKEW_FILE");
    if (!real_clock_gettime || !path) abort();
    int file = open(path, O_RDONLY);
    skew_seconds = mmap(NULL, sizeof *skew_seconds, PROT_READ, MAP_SHARED, file, 0);
    if (skew_seconds == MAP_FAILED) abort();
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    // Another library's constructor may ask for the time before ours has run.
    start();
    int result = real_clock_gettime(clock, time);
    if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) {
        time->tv_sec += *skew_seconds;
    }
    return result;
}
