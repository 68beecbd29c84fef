/* A multimodal release's config.json has its text model's keys under "text_config". */
#ifndef LIB_COMMON_MODEL_CONFIG_H
#define LIB_COMMON_MODEL_CONFIG_H

#include <jansson.h>

/* Both take NULL, and give borrowed references. */
static inline json_t *model_config_text(json_t *config) {
    json_t *text = json_object_get(config, "text_config");
    return json_is_object(text) ? text : config;
}

/* The file's own value of a key; or if it has none, the text model's. */
static inline json_t *model_config_get(json_t *config, const char *key) {
    json_t *own = json_object_get(config, key);
    return own && !json_is_null(own) ? own : json_object_get(model_config_text(config), key);
}

#endif
