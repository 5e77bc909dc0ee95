/* A C program that runs the main loop, and delegates behaviour to a Python module that defines `world`.
 *
 *     cc host.c -o host $(python3-config --includes --ldflags --embed)
 *     PYTHONPATH=. ./host sentry
 *
 * It uses the packages of the first python3 on PATH, so an active virtual environment works.
 */
#include <Python.h>
#include <stdio.h>

enum { FRAMES = 180, NOISE_FRAME = 60, SENTRY_ID = 1 };
static const double DT = 1.0 / 60;

/* Returns a new reference to the script's world, or NULL with an exception set. */
static PyObject *load_world(const char *script) {
    PyObject *module = PyImport_ImportModule(script);
    if (module == NULL)
        return NULL;
    PyObject *world = PyObject_GetAttrString(module, "world");
    Py_DECREF(module);
    return world;
}

/* Releases `result`, and returns whether the call that produced it succeeded (`result` is not NULL). */
static int release_result(PyObject *result) {
    int ok = result != NULL;
    Py_XDECREF(result);
    return ok;
}

/* Runs the game loop. Returns 0, with an exception set, if a hook raised. */
static int run_game_loop(PyObject *world) {
    for (int frame = 1; frame <= FRAMES; frame++) {
        if (frame == NOISE_FRAME &&
            !release_result(PyObject_CallMethod(world, "send", "iss", SENTRY_ID, "noise", "the gate")))
            return 0;
        if (!release_result(PyObject_CallMethod(world, "update", "d", DT)))
            return 0;
    }
    PySys_FormatStdout("host: stopping with %R\n", world);
    return 1;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s MODULE\n", argv[0]);
        return 2;
    }
    Py_Initialize();
    PyObject *world = load_world(argv[1]);
    int ok = world != NULL && run_game_loop(world);
    if (!ok)
        PyErr_Print();
    /* Pending messages and coroutines need no draining. Call world.clear() first if `exit` hooks must run. */
    Py_XDECREF(world);
    return Py_FinalizeEx() == 0 && ok ? 0 : 1;
}
