# Has some of the proxy's pairs labelled again by a trusted source, and corrects the rest from them.
trusted:
  pairs: 300
  path: null
  use: correct
