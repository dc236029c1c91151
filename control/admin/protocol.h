/* What mayflyd and mayflyctl agree on, beyond the lines of JSON that admin.h describes. */
#pragma once

#include <stdint.h>

#define ADMIN_SOCKET_DEFAULT "mayfly.sock"
/* Where the installed service has it. */
#define ADMIN_SOCKET_OF_SERVICE "/run/mayfly/mayfly.sock"
#define ADMIN_SOCKET_VARIABLE "MAYFLY_SOCKET"

/* The raw bytes of a capture's part are frames, each after this header. */
struct captured_frame {
    int64_t unix_us;
    uint32_t kept_length, length;
};
