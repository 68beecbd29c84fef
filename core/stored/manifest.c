#include "core/stored/manifest.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* The file ends with this, the XXH3 of all before it as 16 hexadecimal digits, and the ending. */
static const char checksum_key[] = ",\n  \"checksum\": \"", ending[] = "\"\n}\n";
enum { DIGITS = 16 };

static bool is_sound(const char *text, int64_t bytes) {
    int64_t covered = bytes - (int64_t)strlen(ending) - DIGITS;
    if (covered < 0)
        return false;
    CT_SCOPED char *tail =
        ct_format("%016llx%s", (unsigned long long)XXH3_64bits(text, covered), ending);
    return !memcmp(text + covered, tail, strlen(tail));
}

static bool is_file_entry(const char *name, json_t *entry) {
    json_int_t bytes, block;
    const char *sums;
    size_t length;
    bool stays_in_folder = name[strspn(name, ".")] && !strchr(name, '/');
    if (!stays_in_folder ||
        json_unpack(entry, "{sI sI ss%}", "bytes", &bytes, "block", &block, "xxh3", &sums, &length))
        return false;
    if (bytes < 0 || bytes > INT64_C(1) << 60 || block <= 0 || block > 1 << 30)
        return false;
    return length % DIGITS == 0 && (int64_t)length / DIGITS == ct_divide_up(bytes, block);
}

static ct_status unpack_count(const char *url, const json_t *json, const char *key,
                              int64_t *count) {
    const json_t *value = json_object_get(json, key);
    *count = json_integer_value(value);
    if (!json_is_integer(value) || *count < 0 || *count > INT64_C(1) << 62)
        return ct_fail(CT_INVALID, "%s: \"%s\" is not a count", url, key);
    return CT_OK;
}

static ct_status unpack_base(const char *url, ct_manifest *m) {
    const char *text, *plugin = "";
    json_t *options = NULL;
    m->base = json_object_get(m->json, "base");
    m->adapter = json_object_get(m->json, "adapter");
    json_int_t seed;
    bool base_is_sound = !json_unpack(m->base, "{s?s s?I s?s s?s ss}", "weights", &text, "seed",
                                      &seed, "checksum", &text, "freeze", &text, "trained", &text);
    bool adapter_is_sound = !json_unpack(m->adapter, "{ss ss ss so}", "plugin", &plugin, "config",
                                         &text, "identity", &text, "options", &options) &&
                            !strchr(plugin, '/') && json_is_object(options);
    if ((m->base && !base_is_sound) || (m->adapter && !(m->base && adapter_is_sound)))
        return ct_fail(CT_INVALID, "%s: its base or adapter is malformed", url);
    return CT_OK;
}

static ct_status unpack(const char *url, ct_manifest *m) {
    CT_TRY(unpack_count(url, m->json, "format_version", &m->format_version));
    CT_TRY(unpack_count(url, m->json, "serial", &m->serial));
    CT_TRY(unpack_count(url, m->json, "time", &m->time));
    CT_TRY(unpack_count(url, m->json, "step", &m->position.step));
    CT_TRY(unpack_count(url, m->json, "tokens", &m->position.tokens));
    CT_TRY(unpack_count(url, m->json, "samples", &m->position.samples));
    CT_TRY(unpack_count(url, m->json, "updates", &m->position.updates));
    CT_TRY(unpack_count(url, m->json, "parameters", &m->parameters));
    json_error_t error;
    if (json_unpack_ex(m->json, &error, 0, "{ss ss ss ss ss so so s?s}", "format", &m->format,
                       "run", &m->run, "model_identity", &m->identity, "model_config",
                       &m->model_config, "config", &m->config, "layout", &m->layout, "files",
                       &m->files, "optimizer", &m->optimizer))
        return ct_fail(CT_INVALID, "%s: %s", url, error.text);
    /* A format with a slash would be a path to load code from. */
    if (strchr(m->format, '/') || m->run[strspn(m->run, "0123456789abcdef")] ||
        !json_is_object(m->layout) || !json_is_object(m->files))
        return ct_fail(CT_INVALID, "%s: its format, run, layout or files are malformed", url);
    const char *name;
    json_t *entry;
    json_object_foreach (m->files, name, entry) {
        if (!is_file_entry(name, entry))
            return ct_fail(CT_INVALID, "%s: the entry of the file \"%.200s\" is malformed", url,
                           name);
    }
    return unpack_base(url, m);
}

ct_status ct_manifest_parse(const char *text, int64_t bytes, const char *url, ct_manifest *m) {
    json_error_t error;
    *m = (ct_manifest){.json = json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &error)};
    json_int_t version = json_integer_value(json_object_get(m->json, "version"));
    m->progress = json_object_get(m->json, "progress");
    json_int_t progress_version = json_integer_value(json_object_get(m->progress, "version"));
    ct_status status;
    if (!m->json)
        status = ct_fail(CT_INVALID, "%s is damaged: line %d: %s", url, error.line, error.text);
    else if (version > CT_MANIFEST_VERSION)
        status = ct_fail(CT_INVALID,
                         "%s has version %lld, and this ctrain reads up to %d; use a "
                         "newer ctrain",
                         url, (long long)version, CT_MANIFEST_VERSION);
    else if (!is_sound(text, bytes))
        status = ct_fail(CT_INVALID, "%s is damaged: its checksum is wrong", url);
    else if (progress_version > CT_PROGRESS_VERSION)
        status = ct_fail(CT_INVALID,
                         "%s records its progress in version %lld, and this ctrain reads up to %d; "
                         "use a newer ctrain",
                         url, (long long)progress_version, CT_PROGRESS_VERSION);
    else
        status = unpack(url, m);
    if (status != CT_OK)
        ct_manifest_free(m);
    m->newer = version > CT_MANIFEST_VERSION || progress_version > CT_PROGRESS_VERSION;
    return status;
}

ct_status ct_manifest_read(const char *folder, ct_manifest *manifest) {
    CT_SCOPED char *url = ct_format("%s/" CT_MANIFEST_NAME, folder);
    CT_SCOPED char *text = NULL;
    int64_t bytes;
    *manifest = (ct_manifest){0};
    CT_TRY(ct_storage_read(url, &text, &bytes));
    return ct_manifest_parse(text, bytes, url, manifest);
}

json_t *ct_json_text(const char *text) {
    json_t *value = json_string(text);
    if (value)
        return value;
    CT_SCOPED char *plain = ct_format("%s", text);
    for (char *c = plain; *c; c++)
        *c = (char)(*c & 0x80 ? '?' : *c);
    return json_string(plain);
}

ct_status ct_manifest_write(const char *folder, const ct_manifest *m) {
    json_auto_t *json = json_pack(
        "{si ss ss sI ss sI sI sI sI sI sI sI sO so so so sO* sO* sO* ss* sO}", "version",
        m->base || m->optimizer ? CT_MANIFEST_VERSION : 1, "writer", PACKAGE_STRING, "format",
        m->format, "format_version", (json_int_t)m->format_version, "run", m->run, "serial",
        (json_int_t)m->serial, "time", (json_int_t)m->time, "step", (json_int_t)m->position.step,
        "tokens", (json_int_t)m->position.tokens, "samples", (json_int_t)m->position.samples,
        "updates", (json_int_t)m->position.updates, "parameters", (json_int_t)m->parameters,
        "layout", m->layout, "model_identity", ct_json_text(m->identity), "model_config",
        ct_json_text(m->model_config), "config", ct_json_text(m->config), "progress", m->progress,
        "base", m->base, "adapter", m->adapter, "optimizer", m->optimizer, "files", m->files);
    CT_SCOPED char *url = ct_format("%s/" CT_MANIFEST_NAME, folder);
    CT_SCOPED char *body = json ? json_dumps(json, JSON_INDENT(2)) : NULL;
    if (!body)
        return ct_fail(CT_FAILED, "%s cannot be put into JSON", url);
    body[strlen(body) - strlen("\n}")] = 0;
    CT_SCOPED char *covered = ct_format("%s%s", body, checksum_key);
    CT_SCOPED char *text = ct_format(
        "%s%016llx%s", covered, (unsigned long long)XXH3_64bits(covered, strlen(covered)), ending);
    return ct_storage_write(url, text, (int64_t)strlen(text));
}

void ct_manifest_free(ct_manifest *manifest) {
    json_decref(manifest->json);
    *manifest = (ct_manifest){0};
}

json_t *ct_axis_sizes_parse(const char *layout) {
    json_t *sizes = json_object();
    const char *rest = layout ? layout + strspn(layout, ", ") : "";
    while (*rest) {
        size_t length = strcspn(rest, "=, ");
        char *end = NULL;
        long long size = rest[length] == '=' ? strtoll(rest + length + 1, &end, 10) : 0;
        CT_SCOPED char *name = ct_format("%.*s", (int)length, rest);
        if (!length || size < 1 || json_object_get(sizes, name) ||
            json_object_set_new(sizes, name, json_integer(size))) {
            json_decref(sizes);
            return NULL;
        }
        rest = end + strspn(end, ", ");
    }
    return sizes;
}
