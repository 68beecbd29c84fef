/* Who we are: from the AWS variables, a profile's keys or its credential_process. A run may outlast
 * any of those, so they are fetched again when they near their end or the server refuses them. */
#include "s3.h"

#include "lib/common/error.h"
#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

enum { RENEWAL_MARGIN_SECONDS = 300, SECONDS_BETWEEN_RENEWALS = 60 };

void s3_credentials_release(s3_credentials *credentials) {
    free(credentials->access_key);
    free(credentials->secret_key);
    free(credentials->session_token);
    free(credentials->source);
    *credentials = (s3_credentials){0};
}

/* ---- Finding them ---- */

static bool come_from_variables(const s3_client *client) {
    return !client->profile && (text_from_environment("AWS_ACCESS_KEY_ID") ||
                                text_from_environment("AWS_SECRET_ACCESS_KEY"));
}

/* As in the AWS CLI, the process outranks keys in the config file, but not in the other one. */
static char *process_command(const s3_client *client) {
    CT_SCOPED char *key = s3_credentials_file_value(client->profile, "aws_access_key_id");
    return key ? NULL : s3_profile_value(client->profile, "credential_process");
}

static ct_status load_from_profile(const s3_client *client, s3_credentials *found) {
    const char *name = s3_profile_name(client->profile);
    CT_SCOPED char *role = s3_profile_value(client->profile, "role_arn");
    if (role)
        return ct_fail(CT_INVALID,
                       "AWS profile \"%s\" has a role_arn, which ctrain cannot assume; use another "
                       "profile with \"credential_process = aws configure export-credentials "
                       "--profile %s\"",
                       name, name);
    CT_SCOPED char *command = process_command(client);
    if (command) {
        found->source = ct_format("the credential_process of AWS profile \"%s\"", name);
        ct_status status = s3_run_credential_process(command, client->timeout, found);
        return status == CT_OK ? CT_OK : ct_fail_in(status, "%s", found->source);
    }
    found->access_key = s3_profile_value(client->profile, "aws_access_key_id");
    found->secret_key = s3_profile_value(client->profile, "aws_secret_access_key");
    found->session_token = s3_profile_value(client->profile, "aws_session_token");
    found->source = ct_format("AWS profile \"%s\"", name);
    return CT_OK;
}

static void load_from_variables(s3_credentials *found) {
    found->access_key = text_copy(text_from_environment("AWS_ACCESS_KEY_ID"));
    found->secret_key = text_copy(text_from_environment("AWS_SECRET_ACCESS_KEY"));
    found->session_token = text_copy(text_from_environment("AWS_SESSION_TOKEN"));
    found->source = text_copy("the AWS variables");
}

/* Release `found` whatever the outcome. */
static ct_status load(const s3_client *client, s3_credentials *found) {
    bool named = client->profile || text_from_environment("AWS_PROFILE");
    ct_status status = CT_OK;
    if (come_from_variables(client))
        load_from_variables(found);
    else
        status = load_from_profile(client, found);
    /* A default profile that is of no use should not keep a public bucket from being read. */
    CT_SCOPED char *key = s3_profile_value(client->profile, "aws_access_key_id");
    if (status != CT_OK && (named || key || client->has_loaded))
        return status;
    if (status != CT_OK)
        ct_warn("requests to S3 are unsigned, which only a public bucket allows: %s", ct_error());
    if (status != CT_OK || (!found->access_key && !found->secret_key && !named)) {
        s3_credentials_release(found); /* a public bucket needs none */
        return CT_OK;
    }
    if (!found->access_key || !found->secret_key)
        return ct_fail(CT_INVALID, "found no %s in %s (" S3_ADVICE_ON_ROLES ")",
                       found->access_key ? "secret access key" : "access key ID", found->source);
    if (!http_is_word(found->access_key) || !http_is_word(found->secret_key) ||
        (found->session_token && !http_is_word(found->session_token)))
        return ct_fail(CT_INVALID, "a credential in %s holds a space or a line break",
                       found->source);
    return http_check_signing();
}

static void advise(const s3_client *client) {
    const s3_credentials *kept = &client->credentials;
    if (come_from_variables(client)) {
        if (kept->session_token)
            ct_warn("AWS_SESSION_TOKEN will expire, and a variable cannot be renewed: from then on "
                    "nothing is read from S3 or saved there; for a long run, use a profile with a "
                    "credential_process");
        return;
    }
    CT_SCOPED char *command = process_command(client);
    if (!command && kept->access_key && !client->profile &&
        text_from_environment("AWS_WEB_IDENTITY_TOKEN_FILE"))
        ct_warn("using the keys of %s, not the role of AWS_WEB_IDENTITY_TOKEN_FILE "
                "(" S3_ADVICE_ON_ROLES ")",
                kept->source);
}

/* ---- Keeping them. The client's lock is held, so one thread fetches while the others wait. ----
 */

static ct_status reload(s3_client *client) {
    s3_credentials fresh = {0};
    ct_status status = load(client, &fresh);
    client->loaded_at = ct_now();
    /* A file that is being rewritten may hold none for a moment. */
    if (status == CT_OK && (fresh.access_key || !client->credentials.access_key)) {
        s3_credentials_release(&client->credentials);
        client->credentials = fresh;
    } else {
        s3_credentials_release(&fresh);
    }
    return status;
}

/* A failure leaves the old credentials, which may serve a while longer. */
static void renew(s3_client *client) {
    KEEP_ERROR_MESSAGE;
    if (reload(client) != CT_OK)
        ct_warn("cannot renew the S3 credentials: %s", ct_error());
}

/* A process may hand out the same credentials until they are nearly over, so it gets a rest. */
static bool are_due(const s3_client *client) {
    time_t expires = client->credentials.expires;
    if (expires == 0 || time(NULL) < expires - RENEWAL_MARGIN_SECONDS)
        return false;
    return time(NULL) >= expires || ct_now() - client->loaded_at > SECONDS_BETWEEN_RENEWALS;
}

ct_status s3_credentials_get(s3_client *client, s3_credentials *copy) {
    pthread_mutex_lock(&client->lock);
    ct_status status = CT_OK;
    if (!client->has_loaded) {
        status = reload(client);
        client->has_loaded = status == CT_OK;
        if (client->has_loaded)
            advise(client);
    } else if (are_due(client)) {
        renew(client);
    }
    const s3_credentials *kept = &client->credentials;
    *copy = (s3_credentials){.access_key = text_copy(kept->access_key),
                             .secret_key = text_copy(kept->secret_key),
                             .session_token = text_copy(kept->session_token),
                             .source = text_copy(kept->source)};
    pthread_mutex_unlock(&client->lock);
    return status;
}

static bool same_text(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static bool are_same(const s3_credentials *a, const s3_credentials *b) {
    return same_text(a->access_key, b->access_key) && same_text(a->secret_key, b->secret_key) &&
           same_text(a->session_token, b->session_token);
}

bool s3_credentials_replace(s3_client *client, const s3_credentials *refused) {
    pthread_mutex_lock(&client->lock);
    if (are_same(&client->credentials, refused))
        renew(client);
    bool replaced = !are_same(&client->credentials, refused);
    pthread_mutex_unlock(&client->lock);
    return replaced;
}
