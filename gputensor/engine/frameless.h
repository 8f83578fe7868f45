// Slots that call Cython's own, and then take its frames out of the traceback of any error. A call that
// crosses to a library must look direct there, as it does to `sys._getframe` and to a warning's `stacklevel`.

#include <Python.h>

static void drop_frames(void) {
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    PyErr_NormalizeException(&kind, &error, &traceback);
    while (traceback != NULL) {
        PyTracebackObject *entry = (PyTracebackObject *)traceback;
        PyCodeObject *code = PyFrame_GetCode(entry->tb_frame);
        const char *file = PyUnicode_AsUTF8(code->co_filename);
        int is_ours = file != NULL && strstr(file, "gates.pyx") != NULL;
        Py_DECREF(code);
        if (!is_ours) break;
        PyObject *next = Py_XNewRef((PyObject *)entry->tb_next);
        Py_SETREF(traceback, next);
    }
    if (error != NULL) PyException_SetTraceback(error, traceback == NULL ? Py_None : traceback);
    PyErr_Restore(kind, error, traceback);
}

#define FRAMELESS(name, type, failed, parameters, arguments) \
    static type(*framed_##name) parameters; \
    static type frameless_##name parameters { \
        type result = framed_##name arguments; \
        if (result == failed) drop_frames(); \
        return result; \
    }

FRAMELESS(call, PyObject *, NULL, (PyObject *a, PyObject *b, PyObject *c), (a, b, c))
FRAMELESS(vectorcall, PyObject *, NULL, (PyObject *a, PyObject *const *b, size_t c, PyObject *d), (a, b, c, d))
FRAMELESS(get_attribute, PyObject *, NULL, (PyObject *a, PyObject *b), (a, b))
FRAMELESS(set_attribute, int, -1, (PyObject *a, PyObject *b, PyObject *c), (a, b, c))
FRAMELESS(get_item, PyObject *, NULL, (PyObject *a, PyObject *b), (a, b))
FRAMELESS(set_item, int, -1, (PyObject *a, PyObject *b, PyObject *c), (a, b, c))

#define REPLACE(name, slot) (framed_##name = (slot), (slot) = frameless_##name)

static void hide_frames(PyObject *callable, PyObject *proxy, void *vectorcall) {
    PyTypeObject *type = (PyTypeObject *)proxy;
    REPLACE(call, ((PyTypeObject *)callable)->tp_call);
    framed_vectorcall = (vectorcallfunc)vectorcall;
    REPLACE(get_attribute, type->tp_getattro);
    REPLACE(set_attribute, type->tp_setattro);
    REPLACE(get_item, type->tp_as_mapping->mp_subscript);
    REPLACE(set_item, type->tp_as_mapping->mp_ass_subscript);
}
