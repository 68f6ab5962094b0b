// What the Python tests need of the simulator in libtx-sim.so, where all else but tx.h is hidden.
#include "tests/sim/memory.h"
#include "tests/sim/sim.h"

// The host can touch it too.
TX_API void *tx_test_device_memory(size_t bytes) { return tx_sim_create_region(TX_SIM_DEVICE, bytes)->start; }

// Between these two, the work that goes to the stream is counted.
TX_API void tx_test_watch_stream(CUstream stream) { tx_sim_begin_capture(stream); }
TX_API int tx_test_watched_work(void) { return tx_sim_end_capture(); }

TX_API int tx_test_call_count(const char *function) { return tx_sim_call_count(function); }
