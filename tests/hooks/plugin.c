/* Static data for dlclose to unload. This is built twice: as a plugin, and as a library that the plugin needs. */
#ifndef BUFFER
#define BUFFER plugin_buffer
#endif

char BUFFER[1 << 20];
