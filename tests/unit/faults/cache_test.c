// Whatever becomes of the cache or of a process that writes it, programs are right and no partial file is
// left. tests/unit/runtime/cache/cache_test.c damages one entry in every way.
#include "tests/unit/api/client.h"
#include "tests/unit/faults/folder.h"
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <utime.h>

enum { COUNT = 2048, PROCESSES = 8, ROUNDS = 4 };

static void start(void) {
  client_use_new_cache();
  tx_sim_configuration()->l2_bytes = COUNT * sizeof(float);
}

TestSuite(faults_cache, .init = start, .fini = client_finish);

static int compilations;

// With none of Criterion's assertions, since a child of the test may call it.
static bool runs_right(void) {
  static const char source[] = "input x: f32[N]\noutput y = 2 * x + 1";
  static float x[COUNT], y[COUNT];
  for (int k = 0; k < COUNT; k++)
    x[k] = (float)k, y[k] = 0;
  tx_free(program);
  bool right = !tx_compile(source, strlen(source), &client_options, &program) &&
               !client_bind("x", TX_HOST, x, COUNT) && !tx_run(program) &&
               !tx_fetch(program, "y", y, sizeof y);
  for (int k = 0; k < COUNT; k++)
    right &= y[k] == 2 * x[k] + 1;
  compilations = tx_inspect_costs(program).compilations;
  return right;
}

static folder_listing entries(void) { return folder_list(client_options.cache_directory); }

static off_t size_of(const char *path) {
  struct stat facts = {0};
  stat(path, &facts);
  return facts.st_size;
}

// As a program leaves it, with nothing else in it.
static void expect_whole_cache(void) {
  cr_assert(runs_right() && compilations == 0 && tx_inspect_costs(program).tune_ms == 0);
  cr_assert_eq(folder_count_others(client_options.cache_directory, ".txc"), 0);
}

static void cut_short(const char *path) { (void)!truncate(path, size_of(path) / 2); }

static void overwrite_the_end(const char *path) {
  int file = open(path, O_WRONLY | O_CLOEXEC);
  (void)!pwrite(file, "\1", 1, size_of(path) - 1);
  close(file);
}

static void delete (const char *path) { unlink(path); }

static void (*const damages[])(const char *) = {cut_short, overwrite_the_end, delete};

static void damage_all(void (*damage)(const char *)) {
  const folder_listing listing = entries();
  TX_EACH (path, listing)
    damage(*path);
}

Test(faults_cache, damaged_kernels_and_tunings_are_made_again) {
  client_options.tune = TX_TUNE_QUICK;
  cr_assert(runs_right());
  const int all = compilations;
  for (int k = 0; k < TX_COUNT(damages); k++) {
    damage_all(damages[k]);
    cr_assert(runs_right() && compilations == all && tx_inspect_costs(program).tune_ms > 0);
    expect_whole_cache();
  }
}

// Root may write anywhere, but only by these.
static void drop_capabilities(void) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
  cr_assert_eq(syscall(SYS_capset, &header, none), 0);
}

Test(faults_cache, one_that_is_read_only_serves_what_it_has) {
  const char *cache = client_options.cache_directory;
  drop_capabilities();
  cr_assert(runs_right() && chmod(cache, 0500) == 0);
  expect_whole_cache();
  cr_assert_str_eq(client_notes, "");
  damage_all(cut_short);
  for (int round = 0; round < 2; round++)
    cr_assert(runs_right() && compilations == 1);
  cr_assert(strstr(client_notes, "cannot be written: Permission denied"), "%s", client_notes);
  cr_assert(entries().count == 1 && chmod(cache, 0700) == 0);
}

// ---- Writes that do not end

static pid_t start_child(bool (*body)(void)) {
  const pid_t child = fork();
  if (child == 0)
    _exit(!body());
  cr_assert_gt(child, 0);
  return child;
}

static int status_of(pid_t child) {
  int status;
  cr_assert_eq(waitpid(child, &status, 0), child);
  return status;
}

static void limit_files(rlim_t bytes) {
  struct rlimit limit;
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = TX_MIN(bytes, limit.rlim_max);
  setrlimit(RLIMIT_FSIZE, &limit);
}

// Among the entries, so that one listing shows what either kind of write has left.
static const char *saved_path(void) {
  return tx_format(&test_context, "%s/saved.txp", client_options.cache_directory);
}

static bool saves(void) { return tx_save(program, saved_path()) == TX_OK; }

// Empties the cache, and leaves room for all of the program's one entry but its last byte. That is enough for
// the simulator's own files.
static void leave_too_little_room(void) {
  cr_assert(runs_right() && entries().count == 1);
  const off_t bytes = size_of(entries().items[0]);
  cr_assert(saves());
  damage_all(delete);
  limit_files(bytes - 1);
}

Test(faults_cache, one_that_is_full_keeps_nothing) {
  signal(SIGXFSZ, SIG_DFL);
  leave_too_little_room();
  cr_assert(runs_right() && entries().count == 0);
  REFUSED(tx_save(program, saved_path()), TX_ERROR_USAGE, "File too large");
  cr_assert_eq(folder_count_others(client_options.cache_directory, ".txc"), 0);
  limit_files(RLIM_INFINITY);
  cr_assert(runs_right());
  expect_whole_cache();
}

Test(faults_cache, a_saved_program_follows_the_umask) {
  umask(027);
  cr_assert(runs_right() && saves());
  struct stat facts;
  cr_assert(stat(saved_path(), &facts) == 0 && (facts.st_mode & ACCESSPERMS) == 0640);
  tx_program *loaded = NULL;
  cr_expect_eq(tx_compile_file(saved_path(), &client_options, &loaded), TX_OK, "%s", tx_message(loaded));
  tx_free(loaded);
  cr_assert_eq(unlink(saved_path()), 0);
  expect_whole_cache();
}

static int pipe_ends[2];

static void close_the_reader(void *user, const char *activity, int64_t done, int64_t total) {
  (void)user, (void)activity, (void)done, (void)total;
  if (pipe_ends[0] >= 0)
    close(pipe_ends[0]);
  pipe_ends[0] = -1;
}

Test(faults_cache, saving_into_a_closed_pipe_is_an_error) {
  signal(SIGPIPE, SIG_DFL);
  cr_assert_eq(pipe(pipe_ends), 0);
  client_options.progress = close_the_reader;
  client_compile("input x: f32[2]\noutput y = x + 1");
  REFUSED(tx_save(program, tx_format(&test_context, "/dev/fd/%d", pipe_ends[1])), TX_ERROR_USAGE,
          "Broken pipe");
}

static void die(int number) {
  (void)number;
  raise(SIGKILL);
}

// The limit brings the kill in the middle of a write.
static void kill_while_writing(bool (*writer)(void)) {
  signal(SIGXFSZ, die);
  const int status = status_of(start_child(writer));
  cr_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "status %d", status);
}

Test(faults_cache, a_kill_while_writing_loses_nothing) {
  const char *cache = client_options.cache_directory;
  leave_too_little_room();
  kill_while_writing(runs_right);
  cr_assert(entries().count == 1 && folder_count_others(cache, ".part") == 0);
  limit_files(RLIM_INFINITY);
  cr_assert(saves());
  limit_files(100);
  kill_while_writing(saves);
  limit_files(RLIM_INFINITY);
  tx_program *loaded = NULL;
  cr_expect_eq(tx_compile_file(saved_path(), &client_options, &loaded), TX_OK, "%s", tx_message(loaded));
  tx_free(loaded);
  cr_assert(runs_right() && compilations == 0);
}

Test(faults_cache, a_temporary_file_that_a_kill_left_goes_after_a_day) {
  leave_too_little_room();
  kill_while_writing(runs_right);
  limit_files(RLIM_INFINITY);
  cr_assert_eq(entries().count, 1);
  const char *temporary = entries().items[0];
  cr_assert(runs_right() && compilations == 1 && access(temporary, F_OK) == 0, "its writer might live");
  const time_t then = time(NULL) - 25 * 60 * 60;
  cr_assert(utime(temporary, &(struct utimbuf){then, then}) == 0 && saves());
  cr_assert(unlink(saved_path()) == 0);
  expect_whole_cache();
}

// ---- Sharing

static bool runs_right_among_others(void) {
  bool right = true;
  for (int round = 0; round < ROUNDS; round++) {
    damage_all(damages[(getpid() + round) % TX_COUNT(damages)]);
    right &= runs_right();
  }
  return right;
}

Test(faults_cache, eight_processes_share_one) {
  client_options.tune = TX_TUNE_QUICK;
  cr_assert(runs_right()); // so that the children's simulators remember the kernels
  client_use_new_cache();
  pid_t children[PROCESSES];
  for (int k = 0; k < PROCESSES; k++)
    children[k] = start_child(runs_right_among_others);
  int failures = 0;
  for (int k = 0; k < PROCESSES; k++)
    failures += status_of(children[k]) != 0;
  cr_assert_eq(failures, 0);
  cr_assert(runs_right());
  expect_whole_cache();
}
