"""Takes a user's model through a transform, and finds everything that stops it.

    keeper, runs       learn which models a script calls, and with what
    trying, search     try each whole model, and if that fails, its parts
    judging            says what an attempt's result means for the model
    steps, flow        list the calls of one eager run, and how their tensors depend on each other
    calls, alone       try those calls in small modules of their own
    pinning            makes a model in which some calls only return their eager results
    breaks             has Dynamo list its graph breaks
    attempts           hands one module to the transform, and finds the line of its error
    gradients          finds a missing first derivative, which the transforms would skip
    interception       sees each call of a model, in eager mode or inside a tracer
    wrappers           fits a model's arguments and results to a transform
    isolation          does all this in a child, and goes on after a crash

Note [Only the whole model decides]
A call may fail alone and do no harm in the model, where it is dead code or has constant arguments.
A model may fail although each of its calls passes. So the verdict is always that of the whole
model, and its calls are tried only to explain a failure.
"""
