#include "control/config/loosening.h"

static const struct {
    const char *name, *value;
} loosening_values[] = {{"requirepass", ""},
                        {"protected-mode", "no"},
                        {"tls-auth-clients", "no"},
                        {"tls-auth-clients", "optional"}};

bool loosens_access(const struct setting *setting, struct bytes value)
{
    for (size_t i = 0; i < ARRAY_COUNT(loosening_values); i++)
        if (strcmp(setting->name, loosening_values[i].name) == 0 &&
            bytes_is(value, loosening_values[i].value))
            return true;
    return false;
}
