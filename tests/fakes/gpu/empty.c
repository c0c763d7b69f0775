/* A library that does nothing. */
const int standin_empty = 0;
