// Found only through an include path.
public uint triple(uint value) { return 3 * value; }
