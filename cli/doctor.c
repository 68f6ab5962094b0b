// --doctor: what was found on this machine, and what to do about the rest.
#include "cli/command.h"
#include "cli/table.h"

static void add_gpu(tx_table *table, int number, const tx_gpu_facts *gpu) {
  tx_table_add(table, "GPU\tok\tcuda:%d, %s, sm_%d, %d multiprocessors, %s at %s", number, gpu->name,
               gpu->target.arch, gpu->target.multiprocessors,
               tx_quantity_text(table->context, (double)gpu->memory_bytes, "B"),
               tx_quantity_text(table->context, gpu->peak_bytes_per_second, "B/s"));
}

// Returns whether there is one.
static bool add_problem(tx_table *table, const char *part, const char *problem) {
  if (problem)
    tx_table_add(table, "%s\tmissing\t%s", part, problem);
  return problem;
}

void tx_command_doctor(tx_command *command) {
  tx_machine machine = tx_inspect_machine(command->context);
  tx_table table = {.context = command->context, .alignment = "<<<"};
  if (!add_problem(&table, "driver", machine.driver_problem))
    tx_table_add(&table, "driver\tok\tfor CUDA %d.%d", machine.driver_version / 1000,
                 machine.driver_version % 1000 / 10);
  if (!add_problem(&table, "NVRTC", machine.nvrtc_problem))
    tx_table_add(&table, "NVRTC\tok\t%d.%d, %s", machine.nvrtc_major, machine.nvrtc_minor,
                 machine.nvrtc_path);
  add_problem(&table, "GPU", machine.gpu_problem);
  for (int k = 0; k < machine.gpus.count; k++)
    add_gpu(&table, k, &machine.gpus.items[k]);
  if (!add_problem(&table, "cache", machine.cache_problem))
    tx_table_add(&table, "cache\tok\t%s, %lld entries, %s of at most %s", machine.cache_directory,
                 (long long)machine.cache_entries,
                 tx_bytes_text(command->context, (size_t)machine.cache_bytes),
                 tx_bytes_text(command->context, (size_t)machine.cache_limit));

  tx_write(&command->out, "tcc %s\n\n", tx_version());
  tx_table_print(&command->out, &table);
  bool runs = !machine.driver_problem && !machine.gpu_problem && !machine.nvrtc_problem;
  tx_write(&command->out, "\n%s\n",
           runs                    ? "Programs will run on the GPU."
           : machine.nvrtc_problem ? "Programs will run on the CPU. --emit works for all but ptx and cubin."
                                   : "Programs will run on the CPU. --emit works.");
}
