"""Mock boards, meters and benchmark scripts with a known truth, many of which misbehave.

They are written from the manual, and use only the product's public API. A misbehaviour is fair
only if it leaves some trace in what the tool can observe: a line, a count, a waveform or a file.
A meter whose gain is simply wrong, or a late frame that nothing shows, is therefore not here.
"""
