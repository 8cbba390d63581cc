#include "component/ompi/parameter_files.h"

#include "component/ompi/internals.h"

#include "opal/mca/base/mca_base_var.h"
#include "opal/mca/installdirs/installdirs.h"
#include "opal/util/argv.h"
#include "opal/util/keyval_parse.h"
#include "opal/util/opal_environ.h"

/* Adds the files in a list that one of Open MPI's parameters holds. */
static void add_listed_files(char*** files, const char* parameter) {
    const char** value = NULL;
    const int index = mca_base_var_find("opal", "mca", "base", parameter);
    if (index < 0 || mca_base_var_get_value(index, &value, NULL, NULL) != OPAL_SUCCESS) return;
    if (*value == NULL || strcmp(*value, "none") == 0) return;
    char* list = strdup(*value);
    char* rest = list;
    for (const char* file; (file = strsep(&rest, ",:")) != NULL;)
        opal_argv_append_unique_nosize(files, file, false);
    free(list);
}

static void add_file(char*** files, const char* directory, const char* name) {
    char path[OPAL_PATH_MAX];
    if (directory != NULL && snprintf(path, sizeof path, "%s/%s", directory, name) < OPAL_PATH_MAX)
        opal_argv_append_unique_nosize(files, path, false);
}

void qpchain_ompi_visit_parameter_files(void (*visit)(const char* name, const char* value)) {
    char** files = NULL;
    add_listed_files(&files, "param_files");
    add_listed_files(&files, "param_file_prefix");
    add_listed_files(&files, "envar_file_prefix");
    add_listed_files(&files, "override_param_file");
    /* Open MPI 5's launcher reads these two for the ranks, and passes on only names that it knows.
     */
    if (getenv("OPAL_SYS_PARAMS_GIVEN") != NULL)
        add_file(&files, opal_install_dirs.sysconfdir, "openmpi-mca-params.conf");
    if (getenv("OPAL_USER_PARAMS_GIVEN") != NULL)
        add_file(&files, opal_home_directory(), ".openmpi/mca-params.conf");
    for (char** file = files; file != NULL && *file != NULL; file++)
        opal_util_keyval_parse(*file, visit);
    opal_argv_free(files);
}
