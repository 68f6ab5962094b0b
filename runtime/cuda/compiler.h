// From CUDA C to images that the driver loads: through the cache, and by NVRTC on several threads. NVRTC is
// opened only on a miss.
#pragma once

#include "runtime/cache/embedded.h"
#include "runtime/cuda/driver.h"
#include "runtime/host.h"

// The newest NVRTC that is looked for where there is no driver to set a limit.
enum { TX_NEWEST_NVRTC = 13 };

typedef enum {
  TX_IMAGE_LOADABLE, // for a GPU newer than NVRTC, the nearest thing that runs on it
  TX_IMAGE_CUBIN,
  TX_IMAGE_PTX,
} tx_image_kind;

typedef struct {
  const char *nvrtc_path, *cache;
  int arch;
  tx_image_kind kind;
  tx_key key;       // of all but the source
  int compilations; // so far
  const tx_embedded_cache
      *embedded; // a saved program's images for this architecture, which come before the cache; or NULL
  const char *no_nvrtc; // why there is no `nvrtc_path`, which only a saved program can do without
} tx_compiler;

tx_compiler tx_compiler_for(tx_context *context, int newest_major, const char *cache, int arch,
                            tx_image_kind kind);

// Afterwards a unit has an image, or a problem, or neither if time ran out.
typedef struct {
  const char *source;
  const char *image; // followed by a zero byte
  size_t bytes;
  const char *problem;
  tx_status status;     // of the problem
  _Atomic bool is_done; // and so may be looked at while others are compiled
} tx_unit;

// An image's key in an embedded cache. Unlike that on disk, it does not depend on which NVRTC is present.
tx_key tx_embedded_key(const char *source);

// How many units are compiled at once.
int tx_compiler_threads(void);

// No unit is started after `deadline`, by tx_now. `host` is told of progress, and may be NULL.
void tx_compile_units(tx_context *context, tx_compiler *compiler, tx_unit *units, int count, double deadline,
                      tx_host *host);

// The same, and the calling thread does `meanwhile` after each unit that it has compiled itself. That may
// fail only through `context`.
void tx_compile_units_while(tx_context *context, tx_compiler *compiler, tx_unit *units, int count,
                            double deadline, tx_host *host, void (*meanwhile)(void *), void *argument);

// Fails with the unit's problem if it has no image.
const char *tx_unit_image(tx_context *context, const tx_unit *unit);
