// Eight threads use all of tx.h at once, each with programs of its own, and with one cache.
#pragma once

// As a command, `crowd DEVICE FOLDER`, since Criterion cannot start under ThreadSanitizer. Gives 0 if all
// went well.
int crowd_main(int count, const char *const *words);
