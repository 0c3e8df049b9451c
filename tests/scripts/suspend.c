// Preloaded into a process, this makes it see what it would after its machine was suspended: the
// boot-time and wall clocks have moved on, and the monotonic clock and the timers have not.
// The length of the file that SUSPEND_FILE names is the number of seconds.

#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = syscall(SYS_clock_gettime, clock, time);
  const char *path = getenv("SUSPEND_FILE");
  struct stat file;
  if ((clock == CLOCK_BOOTTIME || clock == CLOCK_REALTIME) && path && stat(path, &file) == 0) {
    time->tv_sec += file.st_size;
  }
  return result;
}
