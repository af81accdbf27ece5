// Loaded into a node with LD_PRELOAD. It makes the disk fail and the clock jump, notes how much of each file
// has been synced, and gives the node's connections a source address by which the network can tell them apart.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#define NEXT(name) \
  static typeof(name) *next; \
  if (!next) next = dlsym(RTLD_NEXT, #name)

// The file that the test changes while the node runs.
struct controls {
  int64_t host, clock_seconds, sync_fails, disk_is_full;
};

static struct controls none;
static volatile struct controls *controls = &none;

[[gnu::constructor]] static void attach() {
  int file = open(getenv("CHAOS_CONTROLS"), O_RDONLY | O_CLOEXEC);
  controls = mmap(nullptr, sizeof none, PROT_READ, MAP_SHARED, file, 0);
  if (controls == MAP_FAILED) abort();
  close(file);
}

static int sync_with(int (*sync)(int), int file) {
  struct stat before;
  if (fstat(file, &before) != 0) return -1;
  if (controls->sync_fails) return errno = EIO, -1;
  if (sync(file) != 0) return -1;
  int64_t size = before.st_size;
  if (S_ISREG(before.st_mode) && fsetxattr(file, "user.synced", &size, sizeof size, 0) != 0) abort();
  return 0;
}

int fsync(int file) {
  NEXT(fsync);
  return sync_with(next, file);
}

int fdatasync(int file) {
  NEXT(fdatasync);
  return sync_with(next, file);
}

ssize_t write(int file, const void *bytes, size_t count) {
  NEXT(write);
  struct stat status;
  if (controls->disk_is_full && file > STDERR_FILENO && fstat(file, &status) == 0 && S_ISREG(status.st_mode)) {
    // As a disk that fills up does, it takes a part before it takes nothing.
    return count > 16 ? next(file, bytes, count / 2) : (errno = ENOSPC, -1);
  }
  return next(file, bytes, count);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  NEXT(clock_gettime);
  int result = next(clock, time);
  // RocksDB works out deadlines from gettimeofday, which is left alone, since the kernel's clock does not jump.
  if (result == 0 && clock == CLOCK_REALTIME) time->tv_sec += controls->clock_seconds;
  return result;
}

int connect(int socket, const struct sockaddr *address, socklen_t length) {
  NEXT(connect);
  struct sockaddr_in source = {.sin_family = AF_INET, .sin_addr = {htonl(0x7f000101 + controls->host)}};
  if (address->sa_family == AF_INET && bind(socket, (struct sockaddr *)&source, sizeof source) != 0) return -1;
  return next(socket, address, length);
}
