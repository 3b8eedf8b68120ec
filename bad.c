#include <status.h>
int main() { return STATUS; }
