// The whole plugin in one unit. Its JSON parser takes the place of the library's own.

#include "PolicyBridge.cpp"
#include "PolicyBridgeComponent.cpp"
#include "PolicyBridgeCrowd.cpp"
#include "PolicyBridgeJson.cpp"
#include "PolicyBridgeServer.cpp"
#include "PolicyBridgeSubsystem.cpp"
