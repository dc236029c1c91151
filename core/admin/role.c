/* What clients ask of a server's role, in one that has no replicas. */
#include "core/stats/info.h"

static void write_replication(struct buffer *out)
{
    info_line(out, "role:master\r\nconnected_slaves:0");
}
INFO_WRITER(replication_writer, "replication", write_replication)
