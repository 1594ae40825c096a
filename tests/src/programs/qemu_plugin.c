// A QEMU plugin that streams what a program executes to emulated.rs, which describes the stream.
// The stream goes to the pipe given as standard input. Any argument turns on memory accesses.

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <unistd.h>

// QEMU installs no header for its plugin interface.
typedef uint64_t plugin_id;
int qemu_plugin_version = PLUGIN_VERSION;
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void (*)(plugin_id, void *block));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*)(unsigned, void *), int flags, void *);
void qemu_plugin_register_vcpu_mem_cb(void *instruction, void (*)(unsigned, uint32_t, uint64_t, void *),
                                      int flags, int directions, void *);
void qemu_plugin_register_vcpu_syscall_cb(plugin_id, void (*)(plugin_id, unsigned, int64_t, uint64_t));
void qemu_plugin_register_vcpu_syscall_ret_cb(plugin_id, void (*)(plugin_id, unsigned, int64_t, int64_t));
void qemu_plugin_register_atexit_cb(plugin_id, void (*)(plugin_id, void *), void *);
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const void *instruction);
void *qemu_plugin_insn_haddr(const void *instruction);
bool qemu_plugin_mem_is_store(uint32_t access);

enum tag { RUN, LOAD, STORE, DEFINE, MAPS, THREAD, SPAWN };
enum { LOADS_AND_STORES = 3, GUEST_TGKILL = 131, GUEST_CLONE = 220, GUEST_MMAP = 222, SPARE_DESCRIPTOR = 200 };

static FILE *stream;
static bool wants_accesses, has_threads, maps_changed = true;
static _Thread_local bool is_starting_thread;
static uintptr_t defined_blocks;

static void put(uint64_t word) { fwrite_unlocked(&word, sizeof word, 1, stream); }

// Once there are threads, they take turns at the stream, and each turn starts with the thread's ID.
static void begin_message(void) {
  static _Thread_local uint64_t self;
  static uint64_t writer;
  if (!has_threads) return;
  flockfile(stream);
  if (!self) self = gettid();
  if (writer != self) put((writer = self) << 8 | THREAD);
}

static void end_message(void) {
  if (has_threads) funlockfile(stream);
}

static void on_run(unsigned thread, void *block) {
  begin_message();
  put((uintptr_t)block << 8 | RUN);
  end_message();
}

static void on_access(unsigned thread, uint32_t access, uint64_t address, void *pc) {
  begin_message();
  put((uintptr_t)pc << 8 | (qemu_plugin_mem_is_store(access) ? STORE : LOAD));
  put(address);
  end_message();
}

static void put_maps(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  put(MAPS);
  for (int byte; (byte = getc_unlocked(maps)) != EOF;) putc_unlocked(byte, stream);
  putc_unlocked(0, stream);
  fclose(maps);
  maps_changed = false;
}

static void on_translate(plugin_id id, void *block) {
  size_t count = qemu_plugin_tb_n_insns(block);
  void *first = qemu_plugin_tb_get_insn(block, 0);
  const uint32_t *code = qemu_plugin_insn_haddr(first);
  begin_message();
  if (maps_changed) put_maps();
  put(count << 8 | DEFINE);
  put(qemu_plugin_insn_vaddr(first));
  put((uintptr_t)code);
  put(code[count - 1]);

  qemu_plugin_register_vcpu_tb_exec_cb(block, on_run, 0, (void *)defined_blocks++);
  end_message();
  for (size_t index = 0; wants_accesses && index < count; index++) {
    void *instruction = qemu_plugin_tb_get_insn(block, index);
    void *pc = (void *)qemu_plugin_insn_vaddr(instruction);
    qemu_plugin_register_vcpu_mem_cb(instruction, on_access, 0, LOADS_AND_STORES, pc);
  }
}

static void on_system_call(plugin_id id, unsigned thread, int64_t number, int64_t result) {
  begin_message();
  maps_changed |= number == GUEST_MMAP;
  if (is_starting_thread && result > 0) put(result << 8 | SPAWN);
  end_message();
}

static void before_system_call(plugin_id id, unsigned thread, int64_t number, uint64_t flags) {
  is_starting_thread = number == GUEST_CLONE && flags & CLONE_THREAD;
  if (is_starting_thread) has_threads = true;
  // abort() ends the program with this call, and QEMU may then not tell its plugins.
  if (number == GUEST_TGKILL) fflush(stream);
}

static void on_end(plugin_id id, void *unused) { fflush(stream); }

static void leave_child_untraced(void) {
  __fpurge(stream);
  stream = freopen("/dev/null", "w", stream);
}

int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
  stream = fdopen(fcntl(0, F_DUPFD_CLOEXEC, SPARE_DESCRIPTOR), "w");
  if (!stream || !freopen("/dev/null", "r", stdin)) return -1;
  static char buffer[1 << 16];
  setvbuf(stream, buffer, _IOFBF, sizeof buffer);
  wants_accesses = argc > 0;
  pthread_atfork(NULL, NULL, leave_child_untraced);
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
  qemu_plugin_register_vcpu_syscall_cb(id, before_system_call);
  qemu_plugin_register_vcpu_syscall_ret_cb(id, on_system_call);
  qemu_plugin_register_atexit_cb(id, on_end, NULL);
  return 0;
}
