/* Lets the compiler read its own build ID, for the keys of the kernel cache. */
HIDDEN(fusestepBuildIdBegin = ADDR(.note.gnu.build-id));
HIDDEN(fusestepBuildIdEnd = ADDR(.note.gnu.build-id) + SIZEOF(.note.gnu.build-id));
