/* What mayflyd and mayflyctl agree on, beyond the lines of JSON that admin.h describes. */
#pragma once

#define ADMIN_SOCKET_DEFAULT "mayfly.sock"
/* Where the installed service has it. */
#define ADMIN_SOCKET_OF_SERVICE "/run/mayfly/mayfly.sock"
#define ADMIN_SOCKET_VARIABLE "MAYFLY_SOCKET"
