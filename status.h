#define STATUS 55
