/* The definitions that mayflyd and mayflyctl share. admin.h describes their JSON protocol. */
#pragma once

#include <stdint.h>

#define ADMIN_SOCKET_DEFAULT "mayfly.sock"
/* The admin socket of the installed systemd service. */
#define ADMIN_SOCKET_OF_SERVICE "/run/mayfly/mayfly.sock"
#define ADMIN_SOCKET_VARIABLE "MAYFLY_SOCKET"

/* The raw bytes of a capture's part are a series of frames, each preceded by this header. */
struct captured_frame {
    int64_t unix_us;
    uint32_t kept_length, length;
};
