"""What stands for a model, a data set or a user's code in a job's cache key. See docs/cache.md.

origins      identifies a model, a source or a cue, and says where its files are
identities   keeps a key the same when the content is the same, under whatever name
own_content  reads a user's rows and runs their cue functions, to hash the results
code_hash    hashes a user's method or metric, with all of their code that it reaches
own_files    refuses a method or metric that reads a file which its key does not cover
"""
