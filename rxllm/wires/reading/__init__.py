"""What the wires' readers share. A reader turns an API's request format back into messages and tools.

Every reader follows these rules:

- The input is untrusted. Any JSON value is either read, or refused with a `MisuseError` that gives its
  position and the cause. Time is linear in the size of the input.
- A key that holds something is read, or refused by name. The only exceptions are listed in `BOOKKEEPING`.
- Signatures and provider items go where the wire's translator puts them, and their message names the wire.
  Any other message names no wire, so its call ids are fitted to whichever API it is sent to.
"""
