"""The code that runs inside the sandboxes. It needs only the standard library, and gets there as source text.

`server` runs the model's program and answers requests. In another sandbox, `tester` runs the hidden tests, makes the
requests and writes the report. All that the program can do to the tests is to send them JSON, which is what returning
a value does anyway: it never holds their text, their expected values or the report's pipe.
"""
