"""Watches a user's script or model, and forecasts whether it would run elsewhere.

`tracer/` runs in the user's interpreter and reports events. The rest runs in the controller:

    process, findings, symptoms    run a script, and turn its events into diagnosed failures
    forecast, answers, caveats     say whether it would run on another device or release
    dryrun, tried                  by making its own calls again on a stand-in for CUDA
    recorded, readings             or by looking its operators up in the record,
    lacking, lacking_names         and holding its arguments and Python names against that release
    under                          says whether it goes through a transform, such as ONNX export
    matrixfile                     writes its operators as a matrix
"""
