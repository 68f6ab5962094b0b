// --doctor: what was found on this machine, and what to do about the rest.
#include "cli/command.h"
#include "cli/table.h"

void tx_command_doctor(tx_command *command) {
  tx_machine machine = tx_inspect_machine(command->context);
  tx_table table = {.context = command->context, .alignment = "<<<"};
  TX_EACH (finding, machine.findings)
    tx_table_add(&table, "%s\t%s\t%s", finding->part, finding->found ? "ok" : "missing", finding->text);
  tx_write(&command->out, "tcc %s\n\n", tx_version());
  tx_table_print(&command->out, &table);
  tx_write(&command->out, "\n%s\n",
           !machine.has_nvrtc ? "Programs will run on the CPU. --emit works for all but ptx and cubin."
           : machine.has_gpu  ? "Programs will run on the GPU."
                              : "Programs will run on the CPU. --emit works.");
}
