/* What `mayflyctl doctor` examines, and what it has found so far. */
#pragma once

#include <sched.h>

#include "control/ctl/node/nics.h"

#define CPU_FOLDER "/sys/devices/system/cpu"
#define NODE_FOLDER "/sys/devices/system/node"

struct checkup {
    const struct nic *nic; /* NULL if the machine has none to spare */
    bool needs_nic;        /* not so for af_xdp and the like */
    cpu_set_t cpus;        /* of the polling cores */
    size_t core_count;
    json_t *findings, *fixes;
    bool has_fault;
};

/* A fault keeps Mayfly from starting. A warning costs speed or safety. */
enum verdict { VERDICT_OK, VERDICT_WARNING, VERDICT_FAULT };

PRINTF_LIKE(4, 5)
void checkup_note(struct checkup *checkup, const char *check, enum verdict verdict,
                  const char *format, ...);
/* The shell command that mends the last finding. */
PRINTF_LIKE(2, 3) void checkup_prescribe(struct checkup *checkup, const char *format, ...);
void checkup_prescribe_boot_options(struct checkup *checkup, const char *name, const char *options);

void check_driver(struct checkup *checkup);
void check_iommu(struct checkup *checkup);

/* Takes the list, or proposes one for NULL. False if it is no list. */
MUST_CHECK bool checkup_choose_cpus(struct checkup *checkup, const char *list);
void check_cpus(struct checkup *checkup);
void check_hugepages(struct checkup *checkup);
