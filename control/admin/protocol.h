/* What mayflyd and mayflyctl agree on, beyond the lines of JSON that admin.h describes. */
#pragma once

#define ADMIN_SOCKET_DEFAULT "mayfly.sock"
