read-releases: {output: {text: The next Redis drops a setting that we use.}}
read-advisories: {output: {text: A fix for nginx closes a hole in its proxy.}}
# It makes a note of each chunk.
feed-skimmer: {output_from: {notes: "[previous]"}}
digest-merger: {output_from: {notes: "flatten(pluck(previous, 'notes'))"}}
