"""List the wire formats that the service takes. Routes are tried in this order, so the busiest come first."""

from latentwatch.service.ingest import cloudevents, kserve_v1, labels, mlflow, native, open_inference, seldon

FORMATS = (
    native.FORMAT,
    open_inference.FORMAT,
    cloudevents.FORMAT,
    kserve_v1.FORMAT,
    seldon.FORMAT,
    mlflow.FORMAT,
    native.BATCH_FORMAT,
)
LABEL_FORMATS = labels.FORMAT, labels.FEEDBACK_FORMAT
