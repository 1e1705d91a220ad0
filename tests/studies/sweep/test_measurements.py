"""A gap in a table of measurements is never filled in silently."""

from pathlib import Path


def test_an_empty_dtype_is_refused(xpusim):
    header = "source,device,dtype,batch,m,n,k,trans_a,trans_b,latency_us"
    Path("gemm.csv").write_text(f"{header}\ngraph,t4,,1,64,64,64,0,1,5\n")
    outcome = xpusim("validate", "gemm.csv")
    assert outcome.status == 2
    assert "gemm.csv:2: dtype is empty" in outcome.err
