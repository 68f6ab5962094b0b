// The host's locale changes nothing. Turkish has decimal commas, its `I` is not the capital of `i`, and the C
// library's errors are translated.
#include "base/writer.h"
#include "tests/unit/api/client.h"
#include "tests/unit/faults/folder.h"
#include "tests/unit/faults/scenarios.h"
#include "tests/unit/faults/sweep.h"
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

TestSuite(faults_locale, .init = client_use_new_cache, .fini = client_finish);

static void turn_turkish(void) {
  if (access("/usr/share/i18n/locales/tr_TR", R_OK) != 0)
    cr_skip_test("the package `locales` is not installed");
  cr_assert_eq(system(tx_format(&test_context, "localedef -i tr_TR -f ISO-8859-9 %s", client_path("tr_TR"))),
               0);
  setenv("LOCPATH", client_path(""), true);
  cr_assert(setlocale(LC_ALL, "tr_TR"));
}

static bool has_commas(void) { return strcmp(tx_format(&test_context, "%.1f", 0.5), "0,5") == 0; }

static void record_file(tx_writer *record, const char *path) {
  tx_write_line(record, "%s %llx", strrchr(path, '/'), (unsigned long long)folder_file_key(path).low);
}

// An entry's name is a hash of the emitted code or of a tuning's key.
static void record_kernels(tx_writer *record) {
  client_use_new_cache();
  client_options.tune = TX_TUNE_QUICK;
  client_compile("input x: f32[2048]\ninput scale: f32 = 1.5\noutput y = x * 0.125 * scale + 1_000.5e-1");
  OK(tx_save(program, client_path("saved.txp")));
  record_file(record, client_path("saved.txp"));
  const folder_listing entries = folder_list(client_options.cache_directory);
  cr_assert_gt(entries.count, 2);
  TX_EACH (entry, entries)
    record_file(record, *entry);
  client_options.tune = TX_TUNE_OFF;
}

static void record_failure(tx_writer *record, tx_status status) {
  cr_assert_neq(status, TX_OK);
  tx_write_line(record, "%d %s", status, tx_message(program));
}

static void record_messages(tx_writer *record) {
  client_options.device = "cpu";
  client_compile("input iii: f32[2]\noutput y = iii");
  record_failure(record, client_bind("III", TX_HOST, FLOATS(1, 2)));
  record_failure(record, tx_bind_file(program, "iii", "absent.npy"));
  record_failure(record, tx_save(program, "absent/saved.txp"));
  client_compile("h[i < 1234567, j < 1234567] = f32(i + j)\noutput y = sum[i, j](cumsum[j](h[i, j]))");
  record_failure(record, tx_run(program));
  client_options.device = "cuda";
}

static const char *record_all(void) {
  tx_writer record = {.context = &test_context};
  record_kernels(&record);
  record_messages(&record);
  return tx_written(&record);
}

Test(faults_locale, code_keys_saved_programs_and_messages_are_the_same) {
  const char *in_c = record_all();
  turn_turkish();
  const char *in_turkish = record_all();
  cr_assert(strcmp(in_c, in_turkish) == 0, "%s\n%s", in_c, in_turkish);
  cr_assert(has_commas());
}

static int callbacks, callbacks_with_commas;

static void take_note(void *user, const char *text) {
  (void)user, (void)text;
  callbacks++;
  callbacks_with_commas += localeconv()->decimal_point[0] == ',';
}

static void take_progress(void *user, const char *activity, int64_t done, int64_t total) {
  (void)done, (void)total;
  take_note(user, activity);
}

// These read literals, CSV, JSON with a fraction, and a saved program.
ON_BOTH_DEVICES(faults_locale, answers_are_right_and_callbacks_keep_it) {
  turn_turkish();
  client_options.note = take_note;
  client_options.progress = take_progress;
  sweep_warm_up(scenario_files);
  sweep_warm_up(scenario_saving);
  sweep_warm_up(scenario_mistakes);
  cr_assert(callbacks > 0 && callbacks_with_commas == callbacks && has_commas());
}
