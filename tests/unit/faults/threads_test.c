// tests/unit/faults/threads does the same under ThreadSanitizer.
#include "tests/unit/api/client.h"
#include "tests/unit/faults/crowd.h"

TestSuite(faults_threads, .fini = client_finish);

ON_BOTH_DEVICES(faults_threads, eight_at_once) {
  cr_assert_eq(crowd_main(3, (const char *[]){"crowd", client_options.device, client_path("")}), 0);
}
