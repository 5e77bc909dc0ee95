from _fsmcore.native cimport NativeState
