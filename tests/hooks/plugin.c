/* A library with static data, to be unloaded. It is built twice: as a plugin, and as a library that the plugin needs.
 */
#ifndef BUFFER
#define BUFFER plugin_buffer
#endif

char BUFFER[1 << 20];
